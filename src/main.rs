fn main() -> std::process::ExitCode {
    keelmq::main()
}
