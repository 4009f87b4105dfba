//! Embeds `hooks/`, `runtime/` and `python/` in the binary, and the hooks' PTX too if there is a clang to compile it.
//!
//! With that PTX, instrumenting a built program needs no clang. Without it, the hooks are compiled on first use.

// The hooks include the headers that this generates.
#[allow(dead_code)]
#[path = "src/abi/mod.rs"]
mod abi;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The hooks' code differs between these, and each serves the architectures up to the next.
const ARCHITECTURES: [u32; 3] = [75, 80, 90];
const CLANG_MAJOR: &str = "22";
const CLANG_VARIABLE: &str = "CUDAINSTR_CLANG";

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    println!("cargo:rerun-if-env-changed={CLANG_VARIABLE}");
    let hooks = files_below(&root, "hooks")?;
    let runtime = files_below(&root, "runtime")?;
    let mut python = files_below(&root, "python")?;
    python.retain(|name| name.extension().is_some_and(|extension| extension == "py"));

    let mut sources = String::new();
    for name in hooks.iter().chain(&runtime).chain(&python) {
        sources += &format!("({name:?}, include_str!({:?})),\n", root.join(name));
    }
    fs::write(out.join("sources.rs"), format!("&[{sources}]"))?;

    let mut compiled = String::new();
    if let Some(clang) = find_clang() {
        let tree = lay_out(&root, &hooks, &out)?;
        for (source, architecture, ptx) in compile_all(&clang, &tree)? {
            compiled += &format!("({source:?}, {architecture}, include_str!({ptx:?})),\n");
        }
    }
    fs::write(out.join("compiled.rs"), format!("&[{compiled}]"))
}

/// Sorted, and relative to `root`.
fn files_below(root: &Path, folder: &str) -> io::Result<Vec<PathBuf>> {
    println!("cargo:rerun-if-changed={folder}");
    let mut files = Vec::new();
    let mut folders = vec![PathBuf::from(folder)];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let name = folder.join(entry?.file_name());
            if root.join(&name).is_dir() { folders.push(name) } else { files.push(name) }
        }
    }
    files.sort();
    Ok(files)
}

fn find_clang() -> Option<PathBuf> {
    let named = env::var_os(CLANG_VARIABLE).map(PathBuf::from);
    let usual = [format!("clang-{CLANG_MAJOR}").into(), "clang".into()];
    named.into_iter().chain(usual).find(|clang| {
        let answer = |option| Command::new(clang).arg(option).output().map(|output| output.stdout);
        let is_right =
            answer("-dumpversion").is_ok_and(|version| version.starts_with(CLANG_MAJOR.as_bytes()));
        is_right
            && answer("--print-targets").is_ok_and(|list| String::from_utf8_lossy(&list).contains("nvptx64"))
    })
}

/// Copies the hooks and their headers into a folder that is named after them, so that each version is compiled once.
fn lay_out(root: &Path, hooks: &[PathBuf], out: &Path) -> io::Result<PathBuf> {
    let mut files = Vec::new();
    for name in hooks {
        files.push((name.clone(), fs::read_to_string(root.join(name))?));
    }
    files.extend(abi::headers().map(|(name, text)| (name.into(), text)));
    let mut digest = DefaultHasher::new();
    (&files, abi::HOOK_OPTIONS).hash(&mut digest);
    let tree = out.join(format!("{:x}", digest.finish()));
    for (name, text) in files {
        let path = tree.join(name);
        fs::create_dir_all(path.parent().expect("it is below the tree"))?;
        fs::write(path, text)?;
    }
    Ok(tree)
}

fn compile_all(clang: &Path, tree: &Path) -> io::Result<Vec<(&'static str, u32, PathBuf)>> {
    let mut compiled = Vec::new();
    let mut running = Vec::new();
    for source in [abi::INLINED_HOOKS, abi::COMMON_HOOKS, abi::CHECK_HOOKS, abi::PATCH_HOOKS] {
        for architecture in ARCHITECTURES {
            let ptx = tree.join(source).with_extension(format!("{architecture}.ptx"));
            if !ptx.exists() {
                let mut command = Command::new(clang);
                command.args(abi::HOOK_OPTIONS).arg(format!("--offload-arch=sm_{architecture}"));
                // No toolkit is needed, and any that cudainstr supports can assemble this version.
                command.args([
                    "--no-offload-new-driver",
                    "--cuda-feature=+ptx80",
                    "-Wno-unknown-cuda-version",
                ]);
                running.push(command.arg(tree.join(source)).arg("-o").arg(&ptx).spawn()?);
            }
            compiled.push((source, architecture, ptx));
        }
    }
    for mut child in running {
        if !child.wait()?.success() {
            return Err(io::Error::other("clang cannot compile the hooks"));
        }
    }
    Ok(compiled)
}
