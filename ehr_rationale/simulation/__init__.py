"""Simulated cohorts whose causes are known."""
