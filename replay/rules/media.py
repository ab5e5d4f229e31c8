"""Images, documents and citations"""
