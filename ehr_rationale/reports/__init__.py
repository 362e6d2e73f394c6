"""What a page or report says, apart from how it is drawn."""
