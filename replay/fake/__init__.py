"""The fake API: a request goes in, and a reply and findings come out."""
