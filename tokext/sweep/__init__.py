"""Comparing methods, budgets and engines, and recommending one."""
