"""Finding the photos under a folder."""

from conftest import make

from captioner.photos.finding import find_photos


def test_folders_are_searched_in_order_without_hidden_files(tmp_path):
    for name in ("b.JPG", "a.png", "._a.png", "notes.txt", "sub/c.webp", ".git/d.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_photos(tmp_path) == [tmp_path / name for name in ("a.png", "b.JPG", "sub/c.webp")]


def found_in(folder):
    return [path.relative_to(folder).as_posix() for path in find_photos(folder)]


def test_linked_folders_are_searched_once_and_under_their_own_name(tmp_path, warned):
    names = ["root/z/a.jp2", "root/z.mpo", "disk/b.jpg", "disk/deep/c.jpg", "beside.jpg"]
    make(tmp_path, dict.fromkeys(names, b""))
    links = {"root/a-twin": "root/z", "root/linked": "disk", "root/more": "disk/deep"}
    links |= {"root/z/loop": "root", "root/up": ".", "disk/deep/back": "root", "root/self": "root"}
    links |= {"root/gone": "unplugged", "root/gone.jpg": "nothing", "root/knot": "root/knot"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    expected = ["gone.jpg", "z.mpo", "linked/b.jpg", "linked/deep/c.jpg", "z/a.jp2"]
    assert found_in(tmp_path / "root") == expected
    assert warned == [
        f"left out {tmp_path / 'root' / name}: the link leads nowhere" for name in ("gone", "knot")
    ]


def test_thumbnails_and_deleted_files_are_left_out_unless_asked_for(tmp_path, warned):
    kept = ["@home/a.jpg", "My.photoslibrary/originals/a.heic", "resources/a.jpg"]
    others = ["@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg", "$Recycle.Bin/a.jpg", "x/__MACOSX/a.jpg"]
    others += ["A Previews.lrdata/a.dng", "#recycle/a.jpg", "My.photoslibrary/resources/a.jpg"]
    make(tmp_path, dict.fromkeys(kept + others, b""))
    assert (found_in(tmp_path), warned) == (kept, [])
    assert found_in(tmp_path / "#recycle") == ["a.jpg"]


def test_photos_that_cannot_be_read_get_one_warning(tmp_path, warned):
    make(tmp_path, dict.fromkeys(["a.PSD", "b.jpg", "c/d.exr", "e.xcf", "notes.txt"], b""))
    assert found_in(tmp_path) == ["b.jpg"]
    (line,) = warned
    assert f"{tmp_path / 'a.PSD'} and 2 more: .exr, .psd, .xcf files cannot be read" in line


def test_a_folder_that_cannot_be_listed_is_named(tmp_path, warned):
    assert find_photos(tmp_path / "gone") == []
    assert warned == [f"left out {tmp_path / 'gone'}: No such file or directory"]
