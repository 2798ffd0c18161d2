path: trained
parent: models:/two/1
retention_corpus:
  path: english.txt
