"""Rivals, figures and audits."""
