"""Requests as a pure function of plan and index, and the reading of their replies. Internal."""
