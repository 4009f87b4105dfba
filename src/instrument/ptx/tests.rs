use super::names::{Names, Symbols};
use super::*;
use crate::instrument::Options;
use citrace::model::{Checks, Mode};

fn module_with(body: &str) -> String {
    format!(
        ".version 9.0\n.target sm_90\n.address_size 64\n.shared .align 4 .b8 tile[64];\n\
         .visible .entry k(.param .u64 p, .param .u64 q) {{\n\
         .reg .f32 %i<9>, %v<9>; .reg .b64 %rd<9>; .reg .b32 %r<9>; .reg .pred %p<2>;\n{body}\nret;\n}}\n"
    )
}

fn instrumented(text: &str, mode: Mode) -> Result<Instrumented> {
    let hooks = InlineHooks::read(".version 9.0\n.target sm_90\n.address_size 64\n")?;
    let options = Options { mode, checks: Checks::ON_DEVICE, values: true, ..Options::default() };
    instrument(text, &ptx::parse_module(text)?, &hooks, &options)
}

/// Each fused pair, as the results of the product and of the addition.
fn fused_in(body: &str) -> Vec<String> {
    let text = module_with(
        &body.replace("mul ", "mul.f32 ").replace("add ", "add.f32 ").replace("sub ", "sub.f32 "),
    );
    let module = ptx::parse_module(&text).unwrap();
    let names = Names::of(&module.functions[0], &mut Symbols::default());
    let result_of = |statement| names.register(names.written_by(statement)[0]).name;
    let mut pairs = Vec::new();
    for product in fusion::clusters(&names).iter().flat_map(|cluster| &cluster.products) {
        let pair =
            |used: &fusion::Use| format!("{} in {}", result_of(product.statement), result_of(used.addition));
        pairs.extend(product.fused.iter().map(pair));
    }
    pairs
}

/// The expected pairs are the FFMA instructions that ptxas 13.0 makes of these.
#[test]
fn products_are_fused_as_ptxas_fuses_them() {
    let two = "mul %v0, %i0, %i1; mul %v1, %i2, %i3;";
    let cases: [(&str, &[&str]); 9] = [
        ("sub %v2, %v1, %v0;", &["%v1 in %v2"]),
        ("add %v2, %v0, %i4; add %v3, %v0, %i5;", &["%v0 in %v2", "%v0 in %v3"]),
        ("sub %v2, %i4, %v0; add %v3, %v0, %v1;", &["%v1 in %v3"]),
        ("sub %v2, %v1, %v0; add %v3, %v0, %v1; sub %v4, %v1, %i4;", &["%v0 in %v2", "%v0 in %v3"]),
        ("add %v2, %v0, %i4; st.global.f32 [%rd1], %v0;", &[]),
        ("neg.f32 %v2, %v0; bar.sync 0; add %v3, %v2, %i4;", &["%v0 in %v3"]),
        ("membar.gl; add %v2, %v0, %i4;", &[]),
        ("add.ftz.f32 %v2, %v0, %i4; add.rn.f32 %v3, %v1, %i4;", &[]),
        ("add %v2, %v0, %v0;", &[]),
    ];
    for (sums, expected) in cases {
        assert_eq!(fused_in(&format!("{two} {sums}")), expected, "{sums}");
    }
}

#[test]
fn only_rounding_that_a_hook_could_change_is_stated() {
    let body = "ld.param.u64 %rd1, [p]; mul.f32 %v0, %i0, %i1; ld.global.f32 %i2, [%rd1]; sub.f32 %v1, %i2, %v0;\n\
        mul.f32 %v2, %i0, %i2; sub.f32 %v3, %v2, %v1; st.global.f32 [%rd1], %v3;";
    let text = instrumented(&module_with(body), Mode::Check).unwrap().ptx;
    assert!(
        text.contains("fma.rn.f32 %v1, ") && text.contains("mul.f32 %v2, %i0, %i2; sub.f32 %v3"),
        "{text}"
    );
}

#[test]
fn a_ticket_is_followed_through_a_store_that_is_loaded_again() {
    let is_compared = |loaded: &str| {
        let text = module_with(&format!(
            "atom.add.u32 %r1, [%rd1], 1; st.u32 [%rd2], %r1; ld.u32 %r2, [{loaded}]; setp.eq.u32 %p1, %r2, 7;"
        ));
        let module = ptx::parse_module(&text).unwrap();
        let names = Names::of(&module.functions[0], &mut Symbols::default());
        uses::of(&names, names::first_code(names.body)).is_compared
    };
    assert_eq!(["%rd2", "%rd3"].map(is_compared), [true, false]);
}

const PIECES: [&str; 24] = [
    "ld.param.u64 %rd1, [p];",
    "ld.param.u64 %rd2, [q+8];",
    "cvta.to.global.u64 %rd3, %rd1;",
    "add.s64 %rd3, %rd3, %rd2;",
    "sub.s64 %rd2, %rd3, %rd1;",
    "selp.b64 %rd1, %rd2, %rd3, %p1;",
    "mov.u32 %r1, tile;",
    "and.b64 %rd2, %rd1, -4;",
    "ld.global.u64 %rd1, [%rd1];",
    "@%p1 ld.v2.f32 {%i0, _}, [%rd3+8];",
    "@!%p1 st.shared.u32 [%r1+-4], 7;",
    "st.shared.f32 [tile+4], %v0;",
    "atom.global.cas.b32 %r2, [%rd2], %r1, 3;",
    "cp.async.ca.shared.global [%r1], [%rd3], 16, %r2;",
    "mul.f32 %v0, %i0, 0f3F000000;",
    "sub.f32 %v1, %i1, %v0;",
    "neg.f32 %v2, %v0;",
    "bar.sync 0;",
    "{ .reg .b64 %rd1; mov.b64 %rd1, {%r1, %r2}; st.u8 [%rd1], %r1; }",
    "again:",
    "@%p1 bra again;",
    "@%p1 ret;",
    "\n.loc 1 2 3\n",
    "frobnicate.global [%rd1], %r1;",
];

fn random_body(random: &mut fastrand::Rng) -> Vec<&'static str> {
    (0..random.usize(..30)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
}

#[test]
fn splicing_keeps_every_statement_in_order_and_gives_ptx() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..600 {
        let pieces = random_body(&mut random);
        let mode = [Mode::Trace, Mode::Profile, Mode::Check][round % 3];
        let text = instrumented(&module_with(&pieces.join("\n")), mode).unwrap().ptx;
        assert!(ptx::parse_module(&text).is_ok(), "{text}");
        let mut rest = text.as_str();
        let may_be_restated = |piece: &&str| piece.starts_with("mul.f32") || piece.starts_with("sub.f32");
        for statement in
            pieces.into_iter().filter(|piece| !may_be_restated(piece)).flat_map(|piece| piece.split(';'))
        {
            rest = rest.split_once(statement.trim()).unwrap_or_else(|| panic!("{statement} in {text}")).1;
        }
    }
}

#[test]
fn damaged_ptx_is_refused_or_spliced() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut spliced = 0;
    for round in 0..6000 {
        let text = module_with(&random_body(&mut random).join("\n"));
        let mut words: Vec<_> = text.split_inclusive([' ', '.', ',', ';', '[', ']']).collect();
        for _ in 0..random.usize(1..4) {
            let (target, source) = (random.usize(..words.len()), random.usize(..words.len()));
            words[target] = if random.bool() { words[source] } else { "" };
        }
        let mode = [Mode::Trace, Mode::Profile, Mode::Check][round % 3];
        spliced += usize::from(instrumented(&words.concat(), mode).is_ok());
    }
    // Both ways out were taken, and neither by a panic.
    assert!((300..5700).contains(&spliced), "{spliced}");
}

#[test]
fn a_guarded_malloc_allocates_only_in_its_lanes() {
    let body = "{ .param .u64 result; .param .u64 size; st.param.u64 [size], %rd1;\n\
        @!%p1 call (result), malloc, (size);\nld.param.u64 %rd2, [result]; }";
    let text = instrumented(&module_with(body), Mode::Check).unwrap().ptx;
    let (before_hook, _) = text.split_once("call.uni __cudainstr_allocated").unwrap();
    let register_in =
        |pattern: &str| regex::Regex::new(pattern).unwrap().captures(before_hook).unwrap()[1].to_owned();
    let mask = register_in(r"@!%p1 mov.b64 (\S+), -1;");
    let start = register_in(&format!(r"and.b64 (\S+), %rd2, {mask};"));
    assert!(before_hook.contains(&format!("[ci_argument1+0], {start};")), "{before_hook}");
}
