fn main() -> std::process::ExitCode {
    cudainstr::main()
}
