{#- Each step is a comment, then `name AS (SELECT ...)` or `name AS TABLE`, which is one of tables.py's.
    Whatever stands in double braces is written as a SQL literal. dialects.py has the functions that are not SQL's.
    The steps follow facts/tokenizer.py and scorecard/scorecard.py, and tests/databases holds the two together. -#}

{%- macro key(t) %}{{ t | name }}.patient_id{% if "index_date" in columns %}, {{ t | name }}.index_date{% endif %}{% endmacro %}
{%- macro same(a, b) -%}
  {{ a | name }}.patient_id = {{ b | name }}.patient_id
  {%- if "index_date" in columns %} AND {{ a | name }}.index_date = {{ b | name }}.index_date{% endif %}
{%- endmacro %}
{%- macro flag() %}CASE WHEN {{ caller() }} THEN 1 ELSE 0 END{% endmacro %}
{%- macro clipped() %}LEAST(GREATEST({{ caller() }}, {{ SCALES[0] }}), {{ SCALES[1] }}){% endmacro %}
{%- macro normal_score(value) -%}
  s.from_score + (s.to_score - s.from_score) * ({{ value | name }} - s.from_value) / (s.to_value - s.from_value)
{%- endmacro %}
{%- macro on_scale(t, value) -%}
  LEFT JOIN model_scales AS s
  ON s.token = {{ t | name }}.scale AND {{ value | name }} >= s.from_value AND {{ value | name }} < s.to_value
{%- endmacro %}

{#- The row of a list that has a code itself, or else the longest start of it. #}
{%- macro longest_match(source, system, code, list, found) %}
  SELECT {{ found | name }}, r.code_system, r.code, r.unit,
    ROW_NUMBER() OVER (PARTITION BY r.code_system, r.code, r.unit ORDER BY n.cut) AS nearness
  FROM {{ source | name }} AS r CROSS JOIN model_cuts AS n
  JOIN {{ list | name }} AS m ON m.code_system = r.{{ system | name }}
    AND m.code = CASE WHEN n.cut = 0 THEN r.{{ code | name }} ELSE SUBSTRING(r.{{ code | name }}, 1, n.letters) END
  WHERE (n.cut = 0 AND m.reach <> 'beneath') OR (n.cut > 0 AND m.reach <> 'itself' AND m.code <> r.{{ code | name }})
{%- endmacro %}

{%- macro curve(c) %}
  {%- set x = ("f.%s_%s" % (c.feature, "number" if c.is_occurrence else "score")) | name %}
  {%- if c.shape == "fading" %} * CASE WHEN {{ x }} = -1 THEN 0 ELSE EXP(-LEAST(GREATEST({{ x }}, 0) / {{ c.knot }}, 50)) END
  {%- elif c.shape == "log" %} * LN(GREATEST({{ x }}, 1)) / 2
  {%- elif c.shape == "capped" %} * LEAST(GREATEST({{ x }}, 0), {{ c.knot }}) / {{ c.knot }}
  {%- elif c.shape == "within" %} * {% call flag() %}{{ x }} <> -1 AND {{ x }} <= {{ c.knot }}{% endcall %}
  {%- elif c.shape == "line" %} * {{ x }}
  {%- elif c.shape == "size" %} * ABS({{ x }})
  {%- elif c.shape == "above" %} * GREATEST({{ x }} - {{ c.knot }}, 0)
  {%- elif c.shape == "below" %} * GREATEST({{ c.knot }} - {{ x }}, 0)
  {%- elif c.shape != "constant" %}{{ no_such_shape }}
  {%- endif %}
{%- endmacro %}

{#- Courses are looked for twice: among all facts, to choose which are shown, and then among the shown alone. #}
{%- macro courses(p, among) %}
-- For each course, the moments at which its first and its second fact were recorded, among {{ among | name }} facts.
{{ p | name }}_timelines AS (
  SELECT {{ key("e") }}, e.course, e.moment, MAX(1 - e.is_second) AS is_first, MAX(e.is_second) AS is_second,
    MIN(MIN(CASE WHEN e.is_second = 0 THEN e.moment END)) OVER (PARTITION BY {{ key("e") }}, e.course) AS first_began,
    MAX(MAX(CASE WHEN e.is_second = 0 THEN e.moment END)) OVER (PARTITION BY {{ key("e") }}, e.course) AS first_ended,
    {%- for step in steps %}
    LEAD(e.moment, {{ step }}) OVER (PARTITION BY {{ key("e") }}, e.course ORDER BY e.moment) - e.moment AS wait_{{ step }},
    {%- endfor %}
    LEAD(MAX(1 - e.is_second)) OVER (PARTITION BY {{ key("e") }}, e.course ORDER BY e.moment) AS next_is_first,
    LEAD(MAX(e.is_second)) OVER (PARTITION BY {{ key("e") }}, e.course ORDER BY e.moment) AS next_is_second
  FROM {{ p | name }}_course_events AS e GROUP BY {{ key("e") }}, e.course, e.moment
)
-- The gap that each course measures, in seconds. It is null where there is none. A follow-up must be overdue.
{{ p | name }}_gaps AS (
  SELECT {{ key("t") }}, t.course, CASE t.course
    {%- for course in scorecard.courses %}
    WHEN {{ loop.index }} THEN
    {%- if course.kind == "burst" %} MIN(t.wait_{{ course.times - 1 }})
    {%- elif course.kind == "return" %} COALESCE(MAX(t.wait_1), 0)
    {%- elif course.kind == "after" %} MIN(CASE WHEN t.is_first * t.next_is_second = 1 THEN t.wait_1 END)
    {%- elif course.kind == "near" %} MIN(CASE WHEN t.is_first * t.is_second = 1 THEN 0
      WHEN t.is_first * t.next_is_second + t.is_second * t.next_is_first > 0 THEN t.wait_1 END)
    {%- elif course.kind == "began_after" %} CASE WHEN MIN(CASE WHEN t.is_second = 1 THEN t.moment - t.first_began END) > 0
      THEN MIN(CASE WHEN t.is_second = 1 THEN t.moment - t.first_began END) END
    {%- elif course.kind == "after_first" %}
      MIN(CASE WHEN t.is_second = 1 AND t.moment > t.first_began THEN t.moment - t.first_began END)
    {%- elif course.kind in ("after_last", "unfollowed") %}
      MIN(CASE WHEN t.is_second = 1 AND t.moment > t.first_ended THEN t.moment - t.first_ended END)
    {%- else %}{{ no_such_kind }}
    {%- endif %}
    {%- endfor %} END AS gap
  FROM {{ p | name }}_timelines AS t WHERE t.first_began IS NOT NULL
  {%- for course in scorecard.courses %}{% if course.kind == "unfollowed" and course.window %}
    AND NOT (t.course = {{ loop.index }} AND t.first_ended BETWEEN {{ -course.window }} AND 0)
  {%- endif %}{% endfor %} GROUP BY {{ key("t") }}, t.course
)
-- Each fact's part in each course, and whether the course holds.
{{ p | name }}_parts AS (
  SELECT {{ key("e") }}, e.fact, e.course, c.kind, c.weight, g.gap,
    MAX(1 - e.is_second) AS is_first, MAX(e.is_second) AS is_second,
    CASE WHEN c.kind = 'return' THEN {% call flag() %}g.gap >= c.seconds{% endcall %}
      WHEN c.kind = 'unfollowed' THEN 1 - {% call flag() %}g.gap <= c.seconds{% endcall %}
      ELSE {% call flag() %}g.gap <= c.seconds{% endcall %} END AS holds
  FROM {{ p | name }}_course_events AS e JOIN {{ p | name }}_gaps AS g ON {{ same("g", "e") }} AND g.course = e.course
  LEFT JOIN model_courses AS c ON c.course = e.course
  GROUP BY {{ key("e") }}, e.fact, e.course, c.kind, c.weight, c.seconds, g.gap
)
{%- endmacro %}

-- THE MODEL. Its facts, with their weights in log odds. A direction of 1 means that a fact never lowers the risk.
model_facts AS TABLE
-- Codes that are read as another: ICD-9-CM as ICD-10-CM, a concept's codes as the concept, and excluded ones as ''.
-- A row reaches the code itself, the codes beneath it, or both.
model_equivalents AS TABLE
-- The broader fact that stands in for a code which the model does not know. Token 0 is none that matters.
model_categories AS TABLE
-- The names of further codes.
model_titles AS TABLE
{%- if is_measured %}
-- The measurements, with the weights of their readings. A reading that is not plausible is left out.
-- The direction holds where a normal score is beyond one of the limits.
model_measurements AS TABLE
-- Straight lines that turn a reading into a normal score: 0 is typical, and 1 is a standard deviation above that.
model_scales AS TABLE
{%- endif %}
{%- if has_pairs %}
-- How some facts' terms scale each other, by their slots.
model_pairs AS TABLE
{%- endif %}
{%- if scorecard.courses %}
-- Courses of events, the weightiest first, each with its window in seconds.
model_courses AS TABLE
-- The facts that can be a course's first or second. With 1 or -1, only their high or their low readings count.
model_sides AS TABLE
{%- endif %}
-- The ways to cut a code short, from not at all to its first letter.
model_cuts AS TABLE

-- THE PATIENTS. One row for each prediction.
people AS (
  SELECT {{ key("c") }}
    {%- if "age" in columns %}, CAST(MAX(c.age) AS DOUBLE PRECISION) AS age{% endif %}
    {%- if "sex" in columns %}, MAX(c.sex) AS sex{% endif %}
    {%- for covariate in covariates %}, MAX(c.{{ covariate.column | quoted }}) AS covariate_{{ loop.index }}{% endfor %}
  FROM cohort AS c {% if "index_date" in columns %}WHERE c.index_date IS NOT NULL{% endif %} GROUP BY {{ key("c") }}
)
-- Age and sex as the model takes them, with its stand-ins for what is unknown.
context AS (
  {%- set known = spec.demographics %}
  SELECT {{ key("p") }},
    {%- set age = ("p.age" if "age" in columns else "CAST(NULL AS DOUBLE PRECISION)") | name %}
    {%- if known.has_age %}
    (COALESCE({{ age }}, {{ MIDDLE_AGE if known.usual_age is none else known.usual_age }}) - {{ MIDDLE_AGE }}) / {{ AGE_SCALE }}
    {%- else %} CAST(0 AS DOUBLE PRECISION){% endif %} AS scaled_age,
    {% if known.has_age and known.usual_age is none %}{% call flag() %}{{ age }} IS NULL{% endcall %}{% else %}0{% endif %} AS age_unknown
    {%- for place in (0, 1) %}, CAST(
    {%- set share = known.sex_shares[place] if known.sex_shares and place < known.sexes | length else 0 %}
    {%- if "sex" in columns and place < known.sexes | length %}
    CASE p.sex {% for sex in known.sexes %}WHEN {{ sex }} THEN {{ loop.index0 == place }} {% endfor %}ELSE {{ share }} END
    {%- else %}{{ share }}{% endif %} AS DOUBLE PRECISION) AS {{ CONTEXT[2 + place] | name }}
    {%- endfor %}
  FROM people AS p
)
-- The log odds for this age and sex, with no fact.
baselines AS (
  SELECT p.*, {{ scorecard.baseline[-1] }}
    {%- for part in CONTEXT %} + {{ scorecard.baseline[loop.index0] }} * p.{{ part | name }}{% endfor %}
    {%- if known.has_age %} + (1 - p.age_unknown) * (0
    {%- for knot in AGE_KNOTS %} + {{ scorecard.baseline[4 + loop.index0] }} *
      GREATEST({% if knot < 0 %}{{ knot }} - p.scaled_age{% else %}p.scaled_age - {{ knot }}{% endif %}, 0)
    {%- endfor %}) + {{ scorecard.baseline[-2] }} * p.scaled_age * p.first_sex{% endif %} AS baseline
  FROM context AS p
)
{%- set unit = ("COALESCE(c.unit, '')" if "unit" in columns else "''") | name %}
{%- if covariates %}
-- A patient column is a fact too: a number under the column's name, or a category as NAME=level.
covariates AS (
  {%- for covariate in covariates %}
  {% if not loop.first %}UNION ALL{% endif %} SELECT {{ key("p") }}, {{ COVARIATE }} AS code_system,
    {%- if covariate.is_number %} {{ covariate.name }} AS code, CAST(p.covariate_{{ loop.index }} AS DOUBLE PRECISION)
    {%- else %} {{ covariate.name ~ "=" }} || CAST(p.covariate_{{ loop.index }} AS TEXT) AS code, CAST(NULL AS DOUBLE PRECISION)
    {%- endif %} AS amount
  FROM people AS p WHERE p.covariate_{{ loop.index }} IS NOT NULL
  {%- endfor %}
)
{%- endif %}

-- THE CODES. Each distinct code is looked up once.
recorded AS (
  SELECT DISTINCT c.code_system, c.code, {{ unit }} AS unit FROM cohort AS c WHERE c.code IS NOT NULL
  {%- if covariates %} UNION SELECT c.code_system, c.code, '' FROM covariates AS c{% endif %}
)
equivalents AS ({{ longest_match("recorded", "code_system", "code", "model_equivalents", "m.read_system, m.read_code") }})
read_codes AS (
  SELECT r.code_system, r.code, r.unit,
    COALESCE(e.read_system, r.code_system) AS read_system, COALESCE(e.read_code, r.code) AS read_code
  FROM recorded AS r
  LEFT JOIN equivalents AS e ON e.code_system = r.code_system AND e.code = r.code AND e.unit = r.unit AND e.nearness = 1
  WHERE COALESCE(e.read_code, r.code) <> ''
)
categories AS ({{ longest_match("read_codes", "read_system", "read_code", "model_categories", "m.token") }})
-- A code's own token, or else its category's. Where either side names no unit, a test's only unit is meant.
tokens AS (
  {%- set own = ("COALESCE(f.token, m.token)" if is_measured else "f.token") | name %}
  SELECT r.*, {{ own }} AS own_token, COALESCE({{ own }}, a.token, {{ tables.book.categories.otherwise }}) AS token
  FROM read_codes AS r
  LEFT JOIN model_facts AS f ON f.code_system = r.read_system AND f.code = r.read_code AND f.unit = r.unit
  {%- if is_measured %}
  LEFT JOIN model_measurements AS m
    ON m.code_system = r.read_system AND m.code = r.read_code AND m.has_one_unit = 1 AND '' IN (m.unit, r.unit)
  {%- endif %}
  LEFT JOIN categories AS a ON a.code_system = r.code_system AND a.code = r.code AND a.unit = r.unit AND a.nearness = 1
)
-- Only codes that matter go on. Those that are read as the same are one fact, and each is a numbered spelling of it.
codes AS (
  SELECT t.code_system, t.code, t.unit, t.token,
    CAST(t.token AS BIGINT) * 1000000
      + DENSE_RANK() OVER (PARTITION BY t.token ORDER BY t.read_system, t.read_code, t.unit) AS fact,
    ROW_NUMBER() OVER (PARTITION BY t.read_system, t.read_code, t.unit ORDER BY BYTEWISE(t.code_system), BYTEWISE(t.code)) AS spelling,
    {%- if is_measured %} m.token AS scale, m.least_plausible, m.most_plausible,{% endif %}
    COALESCE(n.description, CASE WHEN t.own_token IS NOT NULL AND (t.code = f.code OR f.code_system = {{ CONCEPT }}) THEN f.description
      WHEN f.description <> '' THEN f.description || ' (title of ' || f.code || ')' END, '') AS description
  FROM tokens AS t JOIN model_facts AS f ON f.token = t.token
  {%- if is_measured %} LEFT JOIN model_measurements AS m ON m.token = t.own_token{% endif %}
  LEFT JOIN model_titles AS n ON n.code_system = t.code_system AND n.code = t.code
)

-- THE EVENTS. Times are in milliseconds. An event with only a day is known at that day's last one.
records AS (
  SELECT {{ key("c") }}, c.code_system, c.code, {{ unit }} AS unit,
    {%- if "date" in columns %}
    MILLIS(CAST(c.date AS DATE)) AS midnight,
    MILLIS(CAST(c.date AS DATE)) + {% if "time" in columns %}COALESCE(CLOCK(c.time), 86399999){% else %}86399999{% endif %} AS known,
    {%- else %} CAST(NULL AS BIGINT) AS midnight, CAST(NULL AS BIGINT) AS known,
    {%- endif %}
    {%- if has_cutoff %}
    {%- set inclusive %}{% if "prediction_time" in columns %} + {% call flag() %}c.prediction_time IS NOT NULL{% endcall %}{% endif %}{% endset %}
    MILLIS(c.index_date){{ inclusive }} AS cutoff,
    MILLIS(CAST(c.index_date AS DATE)){{ inclusive }}{% if inclusive %} * 86400000{% endif %} AS index_midnight,
    {%- endif %}
    CAST({{ ("c.value" if "value" in columns else "NULL") | name }} AS DOUBLE PRECISION) AS amount
  FROM cohort AS c
  {%- if covariates %}
  UNION ALL SELECT {{ key("c") }}, c.code_system, c.code, '', NULL, NULL, {% if has_cutoff %}NULL, NULL, {% endif %}c.amount
  FROM covariates AS c
  {%- endif %}
)
-- What was known within the look-back, without repeats. A moment is in seconds
{%- if spec.timing == "index" %} from the index date{% endif %}.
history AS (
  {%- set is_timed = spec.grain == "time" %}
  {%- set moment %}
    {%- if spec.timing == "none" or not spec.reads_dates %}CAST(NULL AS DOUBLE PRECISION)
    {%- elif spec.timing == "index" and is_timed %}-FLOOR(CAST(r.cutoff - r.known AS DOUBLE PRECISION) / 1000)
    {%- elif spec.timing == "index" %}CAST(r.midnight - r.index_midnight AS DOUBLE PRECISION) / 1000
    {%- else %}FLOOR(CAST(r.{{ ("known" if is_timed else "midnight") | name }} AS DOUBLE PRECISION) / 1000)
    {%- endif %}
  {%- endset %}
  SELECT DISTINCT {{ key("r") }}, k.fact, k.token, k.spelling, {{ moment }} AS moment,
    COALESCE(r.{{ ("known" if is_timed else "midnight") | name }}, -9000000000000) AS place
    {%- if has_amounts %}, r.known, r.amount{% endif %}
    {%- if is_measured %}, k.scale{% endif %}{% if has_sums %}, {% call flag() %}k.code_system = {{ SUMMED }}{% endcall %} AS is_summed{% endif %}
  FROM records AS r JOIN codes AS k ON k.code_system = r.code_system AND k.code = r.code AND k.unit = r.unit
  WHERE {% if has_cutoff %}(r.known < r.cutoff{% if gap %} - {{ gap }}{% endif %}
    {%- if lookback %} AND r.known >= r.cutoff - {{ lookback }}{% endif %} OR r.known IS NULL
    {%- if lookback %} AND r.code_system = {{ COVARIATE }}{% endif %}){% else %}1 = 1{% endif %}
    {%- if is_measured %} AND (r.amount IS NULL OR k.scale IS NULL OR r.amount BETWEEN k.least_plausible AND k.most_plausible){% endif %}
)
-- Two spellings of a fact that were recorded together count once.{% if has_sums %} A cost counts by its total.{% endif %}
spelled AS (
  SELECT h.*, MAX(h.spelling) OVER (PARTITION BY {{ key("h") }}, h.fact, h.place) AS last_spelling
    {%- if has_sums %}, CASE WHEN h.is_summed = 0 THEN h.amount
      ELSE COALESCE(SUM(h.amount) OVER (PARTITION BY {{ key("h") }}, h.fact, h.spelling), 0) END AS reading
    {%- elif has_amounts %}, h.amount AS reading{% endif %}
  FROM history AS h
)
events AS (
  SELECT {{ key("e") }}, e.fact, e.token, e.spelling, e.moment, e.place
    {%- if is_measured %}, e.scale, e.reading, {{ normal_score("e.reading") }} AS score,
    ROW_NUMBER() OVER (
      PARTITION BY {{ key("e") }}, e.fact ORDER BY {% call flag() %}s.token IS NULL{% endcall %}, e.known DESC, e.reading DESC
    ) AS newness,
    COUNT(s.token) OVER (PARTITION BY {{ key("e") }}, e.fact) AS readings
    {%- endif %}
  FROM spelled AS e {% if is_measured %}{{ on_scale("e", "e.reading") }}{% endif %} WHERE e.spelling = e.last_spelling
)

-- THE FACTS. How often and how lately each was recorded, in days{% if is_measured %}, and its readings{% endif %}. -1 is unknown.
summaries AS (
  SELECT {{ key("e") }}, e.fact, e.token, MAX(e.place) AS place,
    MAX(e.place * 100000 + e.spelling) - MAX(e.place) * 100000 AS spelling,
    CAST({% if spec.timing == "none" or not spec.reads_dates %}1{% else %}COUNT(*){% endif %} AS DOUBLE PRECISION) AS count_number,
    {% if spec.timing == "index" %}COALESCE(-MAX(e.moment) / 86400, -1){% else %}CAST(-1 AS DOUBLE PRECISION){% endif %} AS recency_number,
    COALESCE((MAX(e.moment) - MIN(e.moment)) / 86400, -1) AS span_number
    {%- if is_measured %}, MAX(e.scale) AS scale, AVG(e.reading) AS mean_reading,
    MAX(CASE WHEN e.newness = 1 AND e.score IS NOT NULL THEN e.reading END) AS last_reading,
    COALESCE(MAX(CASE WHEN e.newness = 1 THEN e.score END), 0) AS last_score,
    COALESCE(MIN(e.score), 0) AS lowest_score, COALESCE(MAX(e.score), 0) AS highest_score,
    COALESCE(MAX(CASE WHEN e.newness = 1 THEN e.score END) - MAX(CASE WHEN e.newness = e.readings THEN e.score END), 0) AS trend_score,
    SQRT(GREATEST(COALESCE(AVG(e.score * e.score) - AVG(e.score) * AVG(e.score), 0), 0)) AS spread_score,
    COALESCE(AVG(CASE WHEN e.newness <= {{ LATEST_READINGS }} THEN e.score END), 0) AS lately_score
    {%- endif %}
  FROM events AS e GROUP BY {{ key("e") }}, e.fact, e.token
)
{%- if is_measured %}
facts AS (
  SELECT f.*, COALESCE({{ normal_score("f.mean_reading") }}, 0) AS mean_score
  FROM summaries AS f {{ on_scale("f", "f.mean_reading") }}
)
{%- endif %}
{%- set carried %}{{ key("f") }}, f.fact, f.place, f.spelling{% if is_measured %}, f.last_reading{% endif %}{% endset %}
-- A fact's term is a weighted sum of curves. Age and sex scale it.
sums AS (
  SELECT {{ carried }}, w.slot, p.baseline,
    {%- if scorecard.marked.any() %} w.is_marked,{% endif %}{% if scorecard.considered.any() %} w.is_considered,{% endif %}
    CAST(0 AS DOUBLE PRECISION)
    {%- for c in tables.curves if c.is_occurrence %} + w.{{ column_of(c) | name }}{{ curve(c) }}{% endfor %}
    {%- if is_measured %} + COALESCE(0
    {%- for c in tables.curves if not c.is_occurrence %} + m.{{ column_of(c) | name }}{{ curve(c) }}{% endfor %}, 0)
    {%- endif %} AS total,
    {% if is_measured %}CASE WHEN {% for limit, (feature, way) in EXTREMES.items() %}{% if not loop.first %} OR {% endif %}
      {%- if way < 0 %}-{% endif %}f.{{ feature | name }}_score > m.{{ limit | name }}{% endfor %}
      THEN m.direction ELSE w.direction END AS direction{% else %}w.direction{% endif %},
    {% call clipped() %}CAST(1 AS DOUBLE PRECISION)
      {%- for part in tables.slopes %} + w.scale_{{ part | name }}{% if part in CONTEXT %} * p.{{ part | name }}{% endif %}{% endfor %}
    {%- endcall %} AS factor
  FROM {{ ("facts" if is_measured else "summaries") | name }} AS f LEFT JOIN model_facts AS w ON w.token = f.token
  {%- if is_measured %} LEFT JOIN model_measurements AS m ON m.token = f.token{% endif %}
  LEFT JOIN baselines AS p ON {{ same("p", "f") }}
)
-- A term that goes against its fact's direction counts as nothing.
terms AS (
  {%- set term = "CASE WHEN f.total * f.direction < 0 THEN 0 ELSE f.total END" | name %}
  SELECT f.*, {{ term }} AS term, f.factor * {{ term }} AS score FROM sums AS f
)
{%- if scorecard.courses %}

-- THE COURSES. The events that can take part in one.
all_course_events AS (
  SELECT {{ key("e") }}, e.fact, e.moment, s.course, s.is_second
  FROM events AS e JOIN model_sides AS s ON s.token = e.token
  WHERE e.moment IS NOT NULL AND (s.high_or_low = 0{% if is_measured %} OR s.high_or_low * e.score >= {{ ABNORMAL }}{% endif %})
)
{{ courses("all", "all") }}
-- Each fact of a course that holds is worth the course's weight. The log odds count that weight once.
bonuses AS (
  SELECT {{ key("b") }}, b.fact, SUM(b.weight) AS bonus, SUM(b.weight / b.facts) AS log_odds
  FROM (
    SELECT p.*, COUNT(*) OVER (PARTITION BY {{ key("p") }}, p.course) AS facts
    FROM all_parts AS p WHERE p.holds = 1 AND (p.is_first = 1 OR p.kind <> 'unfollowed')
  ) AS b GROUP BY {{ key("b") }}, b.fact
)
{%- endif %}

-- THE SELECTION. What each fact is worth, and the patient's odds with every fact, up to evens.
worths AS (
  {%- set own = ("GREATEST(f.score, 0)" if rule.raising_only else "ABS(f.score)") | name %}
  SELECT {{ carried }}, f.slot, f.term, f.score, {{ own }}{% if scorecard.courses %} + COALESCE(b.bonus, 0){% endif %} AS worth,
    {%- if is_reviewed %} {% call flag() %}1 = 0
      {%- if scorecard.marked.any() %} OR f.is_marked = 1 AND {{ own }} >= {{ MARKED_SCORE }}{% endif %}
      {%- if scorecard.considered.any() %} OR f.is_considered = 1 AND {{ own }} > 0{% endif %}{% endcall %} AS is_asked_for,
    {%- endif %}
    EXP(GREATEST(LEAST(f.baseline + SUM(f.score{% if scorecard.courses %} + COALESCE(b.log_odds, 0){% endif %})
      OVER (PARTITION BY {{ key("f") }}), 0), -50)) AS odds,
    {% if rule.budget < 1 %}CEIL({{ rule.budget }} * COUNT(*) OVER (PARTITION BY {{ key("f") }}) - 0.0000005)
    {%- else %}{{ rule.budget | int }}{% endif %} AS allowance
  FROM terms AS f {% if scorecard.courses %}LEFT JOIN bonuses AS b ON {{ same("b", "f") }} AND b.fact = f.fact{% endif %}
)
-- At a low risk a fact must do more to be shown.
sizes AS (
  {%- set size %}f.worth * POWER(4 * f.odds / POWER(1 + f.odds, 2), {{ rule.focus }}){% endset %}
  SELECT {{ carried }}, f.slot, f.term, f.score, f.allowance,
    {% if is_reviewed %}GREATEST({{ size }}, f.is_asked_for * {{ [rule.threshold, 0.000001] | max * JUST_ABOVE }}){% else %}{{ size }}{% endif %} AS size
  FROM worths AS f
)
{%- set size = ("GREATEST(f.size, COALESCE(u.size, 0))" if has_follow_ups else "f.size") | name %}
{%- if has_follow_ups %}
-- A follow-up is shown whenever what it followed is.
follow_ups AS (
  SELECT {{ key("u") }}, u.fact, MAX(u.followed) * {{ JUST_ABOVE }} AS size
  FROM (
    SELECT {{ key("p") }}, p.fact, p.is_second, MAX(f.size * p.is_first) OVER (PARTITION BY {{ key("p") }}, p.course) AS followed
    FROM all_parts AS p LEFT JOIN sizes AS f ON {{ same("f", "p") }} AND f.fact = p.fact
    WHERE p.kind = 'unfollowed' AND p.holds = 0
  ) AS u WHERE u.is_second = 1 GROUP BY {{ key("u") }}, u.fact
)
{%- endif %}
{%- set by_code = "BYTEWISE(k.code_system), BYTEWISE(k.code), BYTEWISE(k.unit)" | name %}
-- The largest facts above the threshold are shown. Of equals, the one that was last recorded earlier goes first.
ranked AS (
  SELECT {{ carried }}, f.score, f.slot, f.term, f.allowance, k.code_system, k.code, k.unit, k.description,
    ROW_NUMBER() OVER (PARTITION BY {{ key("f") }} ORDER BY FLOOR({{ size }} * 1000000000 + 0.5) DESC, f.place, {{ by_code }}) AS standing
  FROM sizes AS f LEFT JOIN codes AS k ON k.fact = f.fact AND k.spelling = f.spelling
  {%- if has_follow_ups %} LEFT JOIN follow_ups AS u ON {{ same("u", "f") }} AND u.fact = f.fact{% endif %}
  WHERE {{ size }} > {{ rule.threshold }}
)
shown AS (SELECT f.* FROM ranked AS f WHERE f.standing <= f.allowance)

{%- set strong %}CASE WHEN ABS(o.term) >= {{ MIN_TERM }} THEN o.term ELSE 0 END{% endset %}
{%- if has_pairs %}
-- THE RISK comes from the shown facts alone. Each one's term is scaled by the others'.
together AS (
  SELECT {{ key("f") }}, f.fact,
    {% call clipped() %}1 + COALESCE(SUM(COALESCE(w.weight, {{ scorecard.interactions.pairs[0, 0] }}) * {{ strong }}), 0) / 2{% endcall %} AS factor
  FROM shown AS f LEFT JOIN shown AS o ON {{ same("o", "f") }} AND o.fact <> f.fact
  LEFT JOIN model_pairs AS w ON w.slot = f.slot AND w.other_slot = o.slot
  GROUP BY {{ key("f") }}, f.fact
)
{%- endif %}
{%- if scorecard.courses %}
shown_course_events AS (
  SELECT e.* FROM all_course_events AS e JOIN shown AS f ON {{ same("f", "e") }} AND f.fact = e.fact
)
{{ courses("shown", "the shown") }}
-- A course's facts share its weight. What wants a follow-up takes it in any case, and a follow-up takes it back.
course_shares AS (
  {%- set takes = "CASE WHEN p.kind = 'unfollowed' THEN p.is_first ELSE p.holds END" | name %}
  {%- set returns = "CASE WHEN p.kind = 'unfollowed' THEN p.is_second * (1 - p.holds) ELSE 0 END" | name %}
  SELECT {{ key("p") }}, p.fact, p.course, p.gap, p.holds,
    p.weight * {{ takes }} / GREATEST(SUM({{ takes }}) OVER (PARTITION BY {{ key("p") }}, p.course), 1)
      - p.weight * {{ returns }} / GREATEST(SUM({{ returns }}) OVER (PARTITION BY {{ key("p") }}, p.course), 1) AS log_odds,
    p.holds * {{ takes }} + {{ returns }} AS is_told,
    FLOOR(p.gap / CASE WHEN p.gap >= 172800 OR p.gap = 86400 THEN 86400 WHEN p.gap >= 3600 THEN 3600 ELSE 60 END) AS units,
    CASE WHEN p.gap >= 172800 OR p.gap = 86400 THEN ' day' WHEN p.gap >= 3600 THEN ' hour' ELSE ' minute' END AS unit
  FROM shown_parts AS p
)
-- A fact is told of by the weightiest course that it is part of.
sentences AS (
  SELECT {{ key("s") }}, s.fact,
    SUM(s.log_odds) OVER (PARTITION BY {{ key("s") }}, s.fact) AS log_odds,
    ROW_NUMBER() OVER (PARTITION BY {{ key("s") }}, s.fact ORDER BY s.is_told DESC, s.course) AS standing,
    CASE WHEN s.is_told = 0 THEN ''
      WHEN c.kind = 'near' AND s.gap = 0 OR c.kind = 'unfollowed' AND s.holds = 1 THEN c.words_without_gap
      ELSE c.words_before || CAST(CAST(s.units AS BIGINT) AS TEXT) || s.unit || CASE WHEN s.units = 1 THEN '' ELSE 's' END || c.words_after
    END AS sentence
  FROM course_shares AS s LEFT JOIN model_courses AS c ON c.course = s.course
)
{%- endif %}
-- What each shown fact adds to the log odds.
shares AS (
  SELECT {{ key("f") }}, f.code_system, f.code, f.unit, f.description{% if is_measured %}, f.last_reading{% endif %},
    f.score{% if has_pairs %} + f.term * (t.factor - 1){% endif %}{% if scorecard.courses %} + COALESCE(s.log_odds, 0){% endif %} AS log_odds
    {%- if scorecard.courses %}, COALESCE(s.sentence, '') AS sentence{% endif %}
  FROM shown AS f {% if has_pairs %}LEFT JOIN together AS t ON {{ same("t", "f") }} AND t.fact = f.fact{% endif %}
  {%- if scorecard.courses %} LEFT JOIN sentences AS s ON {{ same("s", "f") }} AND s.fact = f.fact AND s.standing = 1{% endif %}
)
-- The reasons in words, the weightiest first.
reasons AS (
  {%- set order %}ORDER BY FLOOR(ABS(k.log_odds) * 1000000 + 0.5) DESC, {{ by_code }}{% endset %}
  SELECT {{ key("k") }}, k.log_odds, k.code, ROW_NUMBER() OVER (PARTITION BY {{ key("k") }} {{ order }}) AS standing,
    CASE WHEN k.description IN ('', k.code) THEN k.code ELSE k.description || ' (' || k.code || ')' END
    {%- if is_measured %}
    || CASE WHEN k.last_reading IS NULL THEN '' ELSE RTRIM(' ' || PLAIN(k.last_reading) || ' ' || k.unit) END
    {%- endif %}
    {%- if scorecard.courses %}
    || CASE WHEN k.sentence <> '' AND ROW_NUMBER() OVER (PARTITION BY {{ key("k") }}, k.sentence {{ order }}) = 1
      THEN ': ' || k.sentence ELSE '' END
    {%- endif %}
    || CASE WHEN k.log_odds < -0.0000005 THEN ', which lowers the risk' ELSE '' END AS words
  FROM shares AS k {% if dialect == "sqlite" %}ORDER BY {{ key("k") }}, standing{% endif %}
)
totals AS (
  SELECT {{ key("r") }}, SUM(r.log_odds) AS log_odds,
    LISTED(REPLACE(r.words, '; ', ', '), '; ', r.standing) AS reasons, LISTED(r.code, '; ', r.standing) AS reason_codes
  FROM reasons AS r GROUP BY {{ key("r") }}
)
-- The calibrated risk. A patient with no reason has the baseline's.
result AS (
  SELECT p.patient_id, {{ ("p.index_date" if "index_date" in columns else "CAST(NULL AS DATE) AS index_date") | name }},
    1 / (1 + EXP(-LEAST(GREATEST({{ outcome.slope }} * (p.baseline + COALESCE(t.log_odds, 0)) + {{ outcome.intercept }}, -50), 50))) AS risk,
    COALESCE(t.reasons, '') AS reasons, COALESCE(t.reason_codes, '') AS reason_codes
  FROM baselines AS p LEFT JOIN totals AS t ON {{ same("t", "p") }}
)
