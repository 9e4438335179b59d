"""One reader for each format. A reader gives a `Dataset` of numbers, or a `Table` to be typed."""
