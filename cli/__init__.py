"""The command line: each verb parses, calls the public API and prints."""
