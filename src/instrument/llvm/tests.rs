use super::*;
use crate::instrument::Options;
use crate::llvm::Context;
use citrace::model::{Op, SiteKind};

const OPTIONS: Options = Options {
    mode: Mode::Trace,
    checks: citrace::model::Checks(0),
    is_whole_program: true,
    optimised: true,
    stack_slots: false,
    library_directories: &[],
    limit_registers: true,
    values: false,
    user_hook: false,
    directory: "",
    arguments: &[],
    resources: None,
    kernels: None,
    skips_some_blocks: false,
};

/// A kernel declared on line 3, in which `!5` is line 7.
fn kernel<'c>(context: &'c Context, body: &str) -> Module<'c> {
    kernel_with(context, "ptr %p, ptr %q", body)
}

fn kernel_with<'c>(context: &'c Context, parameters: &str, body: &str) -> Module<'c> {
    let text = format!(
        r#"target triple = "nvptx64-nvidia-cuda"
        define ptx_kernel void @k({parameters}) !dbg !3 {{
          {body}
          ret void
        }}
        !llvm.dbg.cu = !{{!0}}
        !llvm.module.flags = !{{!2}}
        !0 = distinct !DICompileUnit(language: DW_LANG_C_plus_plus, file: !1, emissionKind: LineTablesOnly)
        !1 = !DIFile(filename: "a.cu", directory: "/src")
        !2 = !{{i32 2, !"Debug Info Version", i32 3}}
        !3 = distinct !DISubprogram(name: "k", file: !1, line: 3, type: !4, spFlags: DISPFlagDefinition, unit: !0)
        !4 = !DISubroutineType(types: !{{}})
        !5 = !DILocation(line: 7, scope: !3)"#
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Module::read(context, file.path()).unwrap()
}

fn sites_of(body: &str) -> Vec<(SiteKind, u32, bool)> {
    let context = Context::create().unwrap();
    let unit = instrument(&kernel(&context, body), None, &OPTIONS).unwrap();
    unit.sites.into_iter().map(|site| (site.kind, site.frames[0].line, site.approximate)).collect()
}

fn access(op: Op, size: u32) -> SiteKind {
    SiteKind::Access { op, size, no_address: false }
}

#[test]
fn an_access_without_a_line_takes_its_users() {
    let sites = sites_of("%v = load i32, ptr %p\n store i32 %v, ptr %q, !dbg !5");
    assert_eq!(sites, [(access(Op::Load, 4), 7, true), (access(Op::Store, 4), 7, false)]);
}

#[test]
fn every_hook_call_has_a_location() {
    let context = Context::create().unwrap();
    let module =
        kernel(&context, "store i32 1, ptr %p\n %old = cmpxchg ptr %q, i64 0, i64 1 monotonic monotonic");
    instrument(&module, None, &OPTIONS).unwrap();
    let calls = module.function("k").unwrap().instructions().filter(|call| call.callee().is_some());
    assert_eq!(
        calls.map(|call| call.location().map(|location| location.line())).collect::<Vec<_>>(),
        [Some(3); 3]
    );
}

#[test]
fn an_underaligned_store_is_split() {
    assert_eq!(sites_of("store i64 1, ptr %p, align 4, !dbg !5"), vec![(access(Op::Store, 4), 7, false); 2]);
}

#[test]
fn instrumenting_twice_is_refused() {
    let context = Context::create().unwrap();
    let module = kernel(&context, "store i32 1, ptr %p");
    instrument(&module, None, &OPTIONS).unwrap();
    assert!(instrument(&module, None, &OPTIONS).unwrap_err().to_string().contains("instrumented already"));
}

#[test]
fn a_volatile_load_means_the_same_in_assembly() {
    let context = Context::create().unwrap();
    let body = r#"%v = load volatile i32, ptr %p
        %w = call i32 asm sideeffect "ld.volatile.u32 $0, [$1];", "=r,l"(ptr %q)"#;
    let module = kernel(&context, body);
    let options = Options { mode: Mode::Check, ..OPTIONS };
    let function = describe::function(&module, module.function("k").unwrap(), &options);
    let consistencies =
        function.operations.iter().map(|operation| operation.access().unwrap().semantics.consistency);
    assert_eq!(Vec::from_iter(consistencies), [crate::ptx::Consistency::Volatile; 2]);
}

#[test]
fn blocks_that_are_left_out_get_a_copy_without_hooks() {
    let body = "br label %again
        again:
        %at = phi ptr [ %p, %0 ], [ %next, %again ]
        store i32 41, ptr %at
        %next = getelementptr i32, ptr %at, i64 1
        %is_done = icmp eq ptr %next, %q
        br i1 %is_done, label %done, label %again
        done:";
    for mode in [Mode::Trace, Mode::Profile, Mode::Check] {
        let context = Context::create().unwrap();
        let module = kernel(&context, body);
        let checks = citrace::model::Checks::ON_DEVICE;
        instrument(&module, None, &Options { mode, checks, skips_some_blocks: true, ..OPTIONS }).unwrap();
        let text = String::from_utf8(module.text()).unwrap();
        let blocks = text.split("\n\n").filter(|block| block.contains("store i32 41"));
        let [_hooked, plain] = Vec::from_iter(blocks)[..] else { panic!("{text}") };
        assert!(plain.contains(" phi ") && plain.contains(" icmp eq ") && !plain.contains("call"), "{plain}");
    }
}

fn described<'c>(module: &Module<'c>) -> Vec<crate::instrument::operation::Operation<Value<'c>>> {
    let options = Options { mode: Mode::Check, ..OPTIONS };
    bring_into_shape(module, &options).unwrap();
    describe::function(module, module.function("k").unwrap(), &options).operations
}

#[test]
fn the_pointers_in_an_argument_are_fixed_roots() {
    let body = "br i1 %is_wanted, label %copy, label %done
        copy:
        %from = load ptr, ptr %ends, align 16
        %second = getelementptr i8, ptr %ends, i64 8
        %to = load ptr, ptr %second, align 8
        %loaded = load ptr, ptr %from
        store i32 1, ptr %to
        store i32 2, ptr %loaded
        br label %done
        done:";
    let context = Context::create().unwrap();
    let module = kernel_with(&context, "ptr byval({ptr, ptr}) align 16 %ends, i1 %is_wanted", body);
    let operations = described(&module);
    let roots = operations.iter().map(|operation| operation.access().unwrap().origin.unwrap().fixed_root);
    let [Some(from), Some(to), None] = Vec::from_iter(roots)[..] else { panic!("they are not fixed") };
    assert!(from != to);
}

#[test]
fn a_matrix_is_in_the_space_of_its_pointer() {
    let store = |pointer| {
        let values = ", float 0.0".repeat(8);
        format!(
            "call void @llvm.nvvm.wmma.m16n16k16.store.d.row.stride.f32.p0(ptr {pointer}{values}, i32 16)\n"
        )
    };
    let context = Context::create().unwrap();
    let module = kernel(&context, &format!("%far = load ptr, ptr %q\n{}{}", store("%p"), store("%far")));
    let operations = described(&module);
    let spaces = operations[1..].iter().map(|operation| operation.access().unwrap().target.known_space());
    assert_eq!(Vec::from_iter(spaces), [Some(citrace::model::Space::Global), None]);
}
