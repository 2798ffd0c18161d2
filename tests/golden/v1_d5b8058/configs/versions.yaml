name: two
