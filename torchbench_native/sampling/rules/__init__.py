"""Stopping rules: when is it enough?"""
