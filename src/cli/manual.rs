//! Shell completions and the man page, both made from the command line's own definition.

use crate::support::output;
use anyhow::Result;

pub fn completions(shell: clap_complete::Shell, mut cli: clap::Command) -> Result<()> {
    // The generator panics if it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "cudainstr", &mut script);
    output::write_bytes(None, &script)
}

/// One page, with a section for each command.
pub fn man(cli: clap::Command) -> Result<()> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    output::write_to(None, |out| {
        let page = clap_mangen::Man::new(cli.clone());
        page.render_title(out)?;
        page.render_name_section(out)?;
        page.render_synopsis_section(out)?;
        for command in cli.get_subcommands() {
            let page = clap_mangen::Man::new(command.clone());
            let mut text = Vec::new();
            page.render_synopsis_section(&mut text)?;
            page.render_description_section(&mut text)?;
            page.render_options_section(&mut text)?;
            if command.has_subcommands() {
                page.render_subcommands_section(&mut text)?;
            }
            write!(
                out,
                ".SH \"CUDAINSTR {}\"\n{}",
                command.get_name().to_uppercase(),
                String::from_utf8_lossy(&text).replace("\n.SH ", "\n.SS ")
            )?;
        }
        out.write_all(EXIT_STATUS.as_bytes())?;
        Ok(())
    })
}

const EXIT_STATUS: &str = ".SH \"EXIT STATUS\"\nThe program's own, or 128+N for signal N; 1 for findings or a broken budget; \
                           2 for a usage error; 125 when cudainstr could not do its job.\n";
