"""Hashes and recorded dependencies, which tell whether a job is the one that was stored."""

from evoarch.identity.hashing import digest, files_hash
from evoarch.identity.sources import module_files, prefer_folder, syntax_hash, with_imports

__all__ = ["digest", "files_hash", "module_files", "prefer_folder", "syntax_hash", "with_imports"]
