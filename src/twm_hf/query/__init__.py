"""Rule-based parsing of a query's text, starting at `parser.Query.parse`.

The rules are for English. Text that no rule matches is searched for as it is.
"""
