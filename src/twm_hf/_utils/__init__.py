"""Small helpers without knowledge of search."""
