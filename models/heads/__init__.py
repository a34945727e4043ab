"""Heads: functions from support and query features to class scores."""
