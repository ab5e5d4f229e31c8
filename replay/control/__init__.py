"""One server for a whole suite: tests make and end fakes over HTTP."""
