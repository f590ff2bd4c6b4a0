"""Figures for a trained ensemble."""
