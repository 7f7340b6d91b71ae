apex_hooks_pytest(test_install.py)
