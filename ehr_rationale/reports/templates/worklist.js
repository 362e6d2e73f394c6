"use strict";
const byId = (id) => document.getElementById(id);
const body = document.querySelector("#list tbody");
const headings = [...document.querySelectorAll("#list thead th")];
const rows = [...body.rows];
const texts = rows.map((row) => row.textContent.toLowerCase());
const collator = new Intl.Collator(undefined, { numeric: true });
let opened = null;

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  rows.forEach((row, number) => (row.hidden = !words.every((word) => texts[number].includes(word))));
  byId("count").textContent = `Showing ${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

function sortBy(heading) {
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const compare = (one, other) =>
    "value" in one.dataset
      ? one.dataset.value - other.dataset.value
      : collator.compare(one.textContent.trim(), other.textContent.trim());
  const column = heading.cellIndex;
  body.replaceChildren(...[...rows].sort((one, other) => direction * compare(one.cells[column], other.cells[column])));
}

// The open page is named in the address by its rank, so the browser's Back works and its history holds no id.
function show() {
  const page = location.hash.startsWith("#page-") && byId(location.hash.slice(1));
  byId("list").hidden = Boolean(page);
  byId("patient").hidden = !page;
  byId("page").replaceChildren(...(page ? [page.content.cloneNode(true)] : []));
  if (page) {
    scrollTo(0, 0);
    byId("back").focus();
  } else if (opened) {
    opened.querySelector("button").focus();
  }
}

byId("search").addEventListener("input", search);
headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
body.addEventListener("click", (event) => {
  // Dragging over an id to copy it is no request for the page.
  if (getSelection().toString()) return;
  opened = event.target.closest("tr");
  location.hash = `page-${opened.dataset.rank}`;
});
byId("back").addEventListener("click", () => (location.hash = "listed"));
addEventListener("keydown", (event) => event.key === "Escape" && !byId("patient").hidden && byId("back").click());
addEventListener("hashchange", show);
document.querySelectorAll(".print").forEach((button) => button.addEventListener("click", () => print()));
search();
show();
