"""Language profiles, and what they say about text and tokens."""

from tokext.languages.catalogue import Profile, profiles
from tokext.languages.language import Language, resolve_language
from tokext.languages.scripts import lacks_spaces

__all__ = ["Language", "Profile", "lacks_spaces", "profiles", "resolve_language"]
