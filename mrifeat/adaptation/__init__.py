"""Adapting an encoder to a few scans."""
