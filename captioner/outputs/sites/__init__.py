"""Alt text in a site's own HTML and Markdown files.

A page is never printed back from a tree. The parsers only say where each picture's alt text
belongs, and the new text is spliced in there. What they must not see is masked by text of the same
length, so that a position means the same in the mask and in the page.
"""
