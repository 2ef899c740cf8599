"""Images and PDFs: how a value refers to one, and how one is checked, scaled and rendered."""
