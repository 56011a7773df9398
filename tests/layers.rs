//! Imports point one way: down the list in `src/lib.rs`, and in no circle inside any folder of any crate.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;

/// From the crate's root, as in `["state", "store", "Store"]`.
type Route = Vec<String>;

#[derive(Default)]
struct Module {
    /// Every path that it names, as written.
    paths: Vec<Route>,
    /// Those that it only passes on, with `pub use`.
    exports: Vec<Route>,
    children: Vec<String>,
}

fn is_test(attributes: &[syn::Attribute]) -> bool {
    let is_cfg_test = |list: &syn::MetaList| list.path.is_ident("cfg") && list.tokens.to_string() == "test";
    attributes.iter().any(|attribute| attribute.meta.require_list().is_ok_and(is_cfg_test))
}

fn leaves(tree: &syn::UseTree, above: &[String], out: &mut Vec<Route>) {
    let with = |name: &syn::Ident| [above, &[name.to_string()]].concat();
    match tree {
        syn::UseTree::Path(path) => leaves(&path.tree, &with(&path.ident), out),
        syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
            out.push(with(ident));
        }
        syn::UseTree::Glob(_) => out.push(above.to_vec()),
        syn::UseTree::Group(group) => group.items.iter().for_each(|tree| leaves(tree, above, out)),
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !is_test(&item.attrs) && item.content.is_none() {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_private = matches!(item.vis, syn::Visibility::Inherited);
        if !is_test(&item.attrs) {
            leaves(&item.tree, &[], if is_private { &mut self.paths } else { &mut self.exports });
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<Route, Module>);

impl Crate {
    fn read(root: &Path) -> Self {
        let (mut modules, mut unread) = (BTreeMap::new(), vec![Route::new()]);
        while let Some(route) = unread.pop() {
            let place = root.join(route.join("/"));
            let files = [place.join("lib.rs"), place.join("mod.rs"), place.with_extension("rs")];
            let text = files.iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap();
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&text).unwrap());
            unread.extend(module.children.iter().map(|child| [&route[..], std::slice::from_ref(child)].concat()));
            modules.insert(route, module);
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `from`. `None` if that is not in this crate.
    fn home(&self, from: &[String], path: &[String]) -> Option<Route> {
        let ups = path.iter().take_while(|step| *step == "super").count();
        let whole = match path.first()?.as_str() {
            "crate" => path[1..].to_vec(),
            "self" => [from, &path[1..]].concat(),
            "super" => [&from[..from.len() - ups], &path[ups..]].concat(),
            _ if self.0[from].children.contains(&path[0]) => [from, path].concat(),
            _ => return None,
        };
        let module = (0..=whole.len()).rev().map(|end| &whole[..end]).find(|route| self.0.contains_key(*route))?;
        let export = self.0[module].exports.iter().find(|export| export.last() == whole.get(module.len()));
        export.and_then(|export| self.home(module, export)).or_else(|| Some(module.to_vec()))
    }

    /// For each folder, which of its files and folders imports which. Its `mod.rs` is one of them.
    fn imports(&self) -> BTreeMap<Route, BTreeSet<(String, String)>> {
        let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
        for (from, module) in &self.0 {
            for to in module.paths.iter().filter_map(|path| self.home(from, path)).filter(|to| to != from) {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let part = |route: &Route| route.get(shared).cloned().unwrap_or_else(|| "mod.rs".into());
                imports.entry(from[..shared].to_vec()).or_default().insert((part(from), part(&to)));
            }
        }
        imports
    }

    /// With `is_layered`, the top modules may import only those that are listed after them.
    fn faults(&self, is_layered: bool) -> Vec<String> {
        let (layers, mut faults) = (&self.0[&Route::new()].children, Vec::new());
        let layer = |name: &String| layers.iter().position(|layer| layer == name);
        for (folder, mut edges) in self.imports() {
            if folder.is_empty() && is_layered {
                let upward = edges.iter().filter(|(from, to)| layer(to) < layer(from));
                faults.extend(upward.map(|(from, to)| format!("{from} imports {to}, which is above it")));
                continue;
            }
            // An edge is in no circle if nothing leads to its start, or nothing leaves its end.
            while let Some(loose) = edges
                .iter()
                .find(|(from, to)| !edges.iter().any(|edge| edge.1 == *from) || !edges.iter().any(|edge| edge.0 == *to))
            {
                edges.remove(&loose.clone());
            }
            if !edges.is_empty() {
                faults.push(format!("a circle in {}: {edges:?}", folder.join("/")));
            }
        }
        faults
    }
}

#[test]
fn no_import_points_up_or_closes_a_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut faults = Crate::read(&root.join("src")).faults(true);
    for library in std::fs::read_dir(root.join("lib")).unwrap() {
        faults.extend(Crate::read(&library.unwrap().path()).faults(false));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn both_faults_are_found_behind_an_export() {
    let site = crate::support::Site::new();
    for (file, text) in [
        ("lib.rs", "mod top; mod low;"),
        ("top/mod.rs", "mod a; mod b; pub use a::A;"),
        ("top/a.rs", "use super::b::B; pub struct A(B);"),
        ("top/b.rs", "pub struct B(Box<super::A>);"),
        ("low.rs", "fn f(_: crate::top::A) {}"),
    ] {
        site.put(file, text);
    }
    assert_eq!(
        Crate::read(&site.dir).faults(true),
        ["low imports top, which is above it", r#"a circle in top: {("a", "b"), ("b", "a")}"#]
    );
}
