"""Slim views of Kubernetes objects: only the fields that gpurefit reads."""
