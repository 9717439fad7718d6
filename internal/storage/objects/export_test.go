package objects

// FolderWithPages is Folder with listings that hold few names at a time.
func FolderWithPages(dir string, names int) Store {
	f := Folder(dir).(*folder)
	f.pageNames = names
	return f
}
