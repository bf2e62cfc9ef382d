"""Options, plans, events, reports and the bundle layout."""
