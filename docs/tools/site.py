"""A MkDocs hook that lays the site out as the repository is, so that links work in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
PATTERNS = ["*.md", "LICENSE", "docs/*.md", "docs/pictures/*.png", "examples/*.py"]


def on_files(files, config):
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT) for pattern in PATTERNS for path in sorted(ROOT.glob(pattern))]
    pages = [
        File(str(path), str(ROOT), config.site_dir, use_directory_urls=False) for path in paths
    ]
    return Files(theme + pages)
