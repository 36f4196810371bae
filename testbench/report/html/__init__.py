"""One self-contained page for each command: a module builds a `Page`, and `page.render` writes it out."""
