"""Every private torch name that the package uses. Each works from torch 2.9 to 2.16."""
