"""One reader per layout, each returning a `DatasetDescription`. `autodetect` selects the reader."""
