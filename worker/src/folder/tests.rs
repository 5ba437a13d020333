use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tempfile::TempDir;

use super::copy::Edit;
use super::{Change, Folder};

fn folder() -> (TempDir, Folder) {
    let path = tempfile::tempdir().unwrap();
    let folder = Folder::open(path.path()).unwrap();
    (path, folder)
}

/// Brings `to` up to date, and returns how many bytes that took.
fn copy(from: &mut Folder, to: &mut Folder) -> u64 {
    let entries = from.list(&|_| true, 100).unwrap();
    let mut changes = from.removals(&entries);
    for entry in entries {
        changes.extend(from.changes(entry).unwrap().map(Result::unwrap));
    }
    let bytes = changes.iter().map(Change::bytes).sum();
    changes.into_iter().for_each(|change| to.apply(change).unwrap());
    bytes
}

#[test]
fn a_tree_arrives_with_its_links_and_its_programs() {
    let ((here, mut from), (there, mut to)) = (folder(), folder());
    let large: Vec<_> = (0..200_000).map(|index| (index % 251) as u8).collect();
    fs::create_dir_all(here.path().join("a/empty")).unwrap();
    fs::write(here.path().join("a/large"), &large).unwrap();
    fs::write(here.path().join("run"), "").unwrap();
    fs::set_permissions(here.path().join("run"), PermissionsExt::from_mode(0o700)).unwrap();
    symlink("/etc", here.path().join("link")).unwrap();

    assert_eq!(copy(&mut from, &mut to), 200_000);

    assert_eq!(fs::read(there.path().join("a/large")).unwrap(), large);
    assert!(there.path().join("a/empty").is_dir());
    assert_eq!(there.path().join("run").metadata().unwrap().permissions().mode() & 0o777, 0o755);
    assert_eq!(fs::read_link(there.path().join("link")).unwrap(), Path::new("/etc"));
}

#[test]
fn only_the_new_end_of_a_log_is_sent_unless_it_was_rewritten() {
    let ((here, mut from), (there, mut to)) = (folder(), folder());
    for (text, bytes) in [("one\n", 4), ("one\ntwo\n", 4), ("one\nsix\nten\n", 12), ("one\n", 4)] {
        fs::write(here.path().join("log.jsonl"), text).unwrap();
        assert_eq!(copy(&mut from, &mut to), bytes, "{text}");
        assert_eq!(fs::read_to_string(there.path().join("log.jsonl")).unwrap(), text);
        assert_eq!([copy(&mut from, &mut to), copy(&mut to, &mut from)], [0, 0]);
    }
    fs::remove_file(here.path().join("log.jsonl")).unwrap();
    copy(&mut from, &mut to);
    assert!(!there.path().join("log.jsonl").exists());
}

#[test]
fn a_file_and_a_folder_can_take_each_others_place() {
    let ((here, mut from), (there, mut to)) = (folder(), folder());
    let path = here.path().join("a");
    fs::write(&path, "file").unwrap();
    copy(&mut from, &mut to);
    fs::remove_file(&path).and_then(|()| fs::create_dir_all(path.join("b"))).unwrap();
    fs::write(path.join("b/c"), "inside").unwrap();
    copy(&mut from, &mut to);
    fs::remove_dir_all(&path).and_then(|()| fs::write(&path, "again")).unwrap();
    copy(&mut from, &mut to);
    assert_eq!(fs::read_to_string(there.path().join("a")).unwrap(), "again");
}

#[test]
fn no_change_leaves_the_folder_or_makes_a_hole() {
    let ((outside, _), (there, mut to)) = (folder(), folder());
    let secret = outside.path().join("secret");
    fs::write(&secret, "kept").unwrap();
    symlink(outside.path(), there.path().join("folder")).unwrap();
    symlink(&secret, there.path().join("file")).unwrap();
    let write = |offset| Edit::Write { offset, bytes: "lost".into() };
    let up = Path::new("..").join(outside.path().file_name().unwrap()).join("secret");

    for path in [&secret, &up, Path::new("folder/secret"), Path::new(""), Path::new(&"a/".repeat(100))] {
        for edit in [write(0), Edit::End { length: 0, is_executable: true }, Edit::Remove, Edit::Folder] {
            assert!(to.apply(Change { path: path.into(), edit }).is_err(), "{path:?}");
        }
    }
    assert!(to.apply(Change { path: "file".into(), edit: write(0) }).is_err());
    assert!(to.apply(Change { path: "new".into(), edit: write(1 << 40) }).is_err());
    assert_eq!(fs::read_to_string(secret).unwrap(), "kept");
}

#[test]
fn a_list_has_a_limit() {
    let (here, from) = folder();
    (0..5).for_each(|name| fs::create_dir_all(here.path().join(format!("a/{name}"))).unwrap());
    assert_eq!(from.list(&|path| path != Path::new("a/0"), 5).unwrap().len(), 5);
    assert_eq!(from.list(&|_| true, 5).unwrap_err().to_string(), "it has more than 5 files");
}
