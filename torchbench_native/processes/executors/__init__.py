"""Executors: in which process does a replicate run?"""
