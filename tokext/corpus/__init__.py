"""One reader for every stage: `reader.Corpus` yields documents, and `fingerprint.fingerprint` identifies them."""
