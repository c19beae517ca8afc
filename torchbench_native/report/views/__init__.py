"""Views decide what a report says about a result. Renderers decide how it is drawn."""
