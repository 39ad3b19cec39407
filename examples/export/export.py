import threading


def start_export(names, rows):
    def write():
        for name in names:
            rows.append(name.title())

    thread = threading.Thread(target=write)
    thread.start()
    return thread
