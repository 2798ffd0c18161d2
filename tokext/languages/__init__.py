"""Language profiles, and what they say about text and tokens."""

from tokext.languages.catalogue import Profile, profiles
from tokext.languages.language import Language, combine, resolve_language
from tokext.languages.scripts import lacks_spaces

__all__ = ["Language", "Profile", "combine", "lacks_spaces", "profiles", "resolve_language"]
