//! Finds which of a crate's files each of its files uses.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility};

/// A path in Rust's sense. From the crate's root, it names a file.
pub type Module = Vec<String>;

#[derive(Default)]
struct File {
    /// The paths that it uses, as written.
    used: Vec<Module>,
    /// The paths that it re-exports, by name. A re-export is not a use.
    exported: BTreeMap<String, Module>,
    test_modules: Vec<String>,
}

/// Each file with the files that define what it uses. Test code is left out.
pub fn graph(root: &Path) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut files = BTreeMap::new();
    read_folder(root, &[], &mut files);
    let is_test = |module: &Module| {
        (0..module.len()).any(|depth| files[&module[..depth]].test_modules.contains(&module[depth]))
    };
    let uses = |(module, file): (&Module, &File)| {
        let targets = file.used.iter().filter_map(|path| resolve(&files, module, path));
        (module.clone(), targets.filter(|target| target != module).collect())
    };
    files.iter().filter(|(module, _)| !is_test(module)).map(uses).collect()
}

fn read_folder(folder: &Path, module: &[String], files: &mut BTreeMap<Module, File>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut inner = module.to_vec();
        if !["mod", "lib", "main"].contains(&name.as_str()) {
            inner.push(name);
        }
        if path.is_dir() {
            read_folder(&path, &inner, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let syntax = syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap();
            files.entry(inner).or_default().visit_file(&syntax);
        }
    }
}

/// The file that defines `path`, as written in `from`. `None` if it lies in another crate.
fn resolve(files: &BTreeMap<Module, File>, from: &Module, path: &[String]) -> Option<Module> {
    let mut module = from.clone();
    for (index, name) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(name)].concat();
        match name.as_str() {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            _ if files.contains_key(&child) && path.len() > 1 => module = child,
            _ if index == 0 => return None,
            _ => match files[&module].exported.get(name) {
                Some(original) => return resolve(files, &module, original),
                None => break,
            },
        }
    }
    Some(module)
}

/// Adds each path in `tree`, with the name that it brings into scope.
fn flatten(tree: &UseTree, prefix: &[String], found: &mut Vec<(String, Module)>) {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident), found),
        UseTree::Group(group) => group.items.iter().for_each(|tree| flatten(tree, prefix, found)),
        UseTree::Name(name) => found.push((name.ident.to_string(), with(&name.ident))),
        UseTree::Rename(name) => found.push((name.rename.to_string(), with(&name.ident))),
        UseTree::Glob(_) => found.push(("*".into(), prefix.to_vec())),
    }
}

fn is_test_only(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
}

impl Visit<'_> for File {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.attrs.iter().any(is_test_only) {
            self.test_modules.push(item.ident.to_string());
        } else {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        let mut found = Vec::new();
        flatten(&item.tree, &[], &mut found);
        match item.vis {
            Visibility::Inherited => self.used.extend(found.into_iter().map(|(_, path)| path)),
            _ => self.exported.extend(found),
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}
