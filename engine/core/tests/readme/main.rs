//! Runs the README's Rust example. It is alone in its process, since it changes the working directory.

mod example {
    include!("example.rs");

    #[test]
    fn is_in_the_readme_and_runs_twice() {
        assert!(include_str!("../../../../README.md").contains(include_str!("example.rs")));
        let folder = tempfile::tempdir().unwrap();
        std::env::set_current_dir(&folder).unwrap();
        main().and_then(|()| main()).unwrap();
    }
}
