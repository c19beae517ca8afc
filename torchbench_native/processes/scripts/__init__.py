"""Launches a user's command, holds it between steps, and ends all that it started."""
