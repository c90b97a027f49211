"""The emission families, a file each: parameters, checks, M-step and sampling."""
