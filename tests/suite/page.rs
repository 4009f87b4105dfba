//! The HTML report. Each test makes pages, and a script in `tests/page/` works them in a browser.

use crate::formats::PIPELINE;
use crate::harness::{Outcome, Sandbox, Suite, read, repository};
use crate::register;

pub fn add(suite: &mut Suite) {
    let has_browser = ["chromium", "playwright"].iter().all(|program| which::which(program).is_ok());
    suite.only_if(has_browser, |suite| {
        register!(suite.on_cpu: the_page_works, the_page_shows_what_is_chosen, the_page_says_what_it_lacks);
    });
}

fn browse(sandbox: &Sandbox, script: &str, arguments: &[&str]) {
    let script = repository(&format!("tests/page/{script}"));
    Outcome::of(sandbox.tool("python3").arg("-B").arg(script).args(arguments)).exits(0);
}

fn the_page_works(sandbox: &Sandbox) {
    const MARKUP: &str = "</script><img src=x onerror=alert(1)><!-- &amp;";
    let source = read("examples/pipeline.cu").replace("2 * mass;", &format!("2 * mass; // {MARKUP}"));
    sandbox.write("pipeline.cu", source);
    sandbox.cudainstr("run pipeline.cu").exits(0);
    fs_err::remove_file(sandbox.path("pipeline.cu")).unwrap();
    sandbox.cudainstr("report pipeline.citrace -o page.html").exits(0);
    browse(sandbox, "basics.py", &["page.html", MARKUP]);
}

fn the_page_shows_what_is_chosen(sandbox: &Sandbox) {
    sandbox.trace("testdata/page/lookalikes.cu").exits(0);
    sandbox.cudainstr("report t.citrace -o page.html").exits(0);
    browse(sandbox, "choices.py", &["page.html"]);
}

fn the_page_says_what_it_lacks(sandbox: &Sandbox) {
    for (argument, page) in [("null", "crashed"), ("nothing", "idle")] {
        sandbox.trace(&format!("testdata/programs/trouble.cu -- {argument}")).exits(0);
        sandbox.cudainstr(&format!("report t.citrace -o {page}.html")).exits(0);
    }
    let rules = "--suppress race --suppress 'leak nowhere.cu'";
    Outcome::of(&mut sandbox.recording("check", &format!("{rules} examples/mistakes.cu"))).exits(1);
    sandbox.cudainstr("report t.citrace -o suppressed.html").exits(0);
    sandbox.write("t.citrace", fs_err::read(PIPELINE).unwrap());
    sandbox.cudainstr("report t.citrace --kernel fold -o fold.html").exits(0);
    sandbox.cudainstr("report t.citrace --kernel weigh -o weigh.html").exits(0);
    sandbox.cudainstr("report t.citrace --ops atomic -o atomic.html").exits(0);
    browse(sandbox, "omissions.py", &[]);
}
