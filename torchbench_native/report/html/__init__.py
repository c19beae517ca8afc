"""One offline page. Charts are markup placed by percentages, so they fit any width."""
