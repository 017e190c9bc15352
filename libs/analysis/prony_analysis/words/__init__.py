"""Results in words and tables. The terminal, the dashboard and the report only lay them out."""

Rows = list[list[str]]
"""The first is the header."""
Fact = tuple[str, str]
"""A label and its text. One with an empty label goes on from the one before."""
Facts = list[Fact]
