"""The emission families: one file each, behind the interface of family.pxd."""
