"""Comparisons: a sweep for each method, pack and shot, then seeds, then the test classes."""
