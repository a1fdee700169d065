"""Readers of users' files: data sets of labels here, and model configs behind `Head.from_file`."""

from assign_core.formats.dataset import Dataset, Problem
from assign_core.formats.labels import read_labels

__all__ = ["Dataset", "Problem", "read_labels"]
