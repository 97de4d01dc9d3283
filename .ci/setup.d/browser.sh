# The dashboard is tested in a real browser.
apt_install chromium fonts-dejavu-core
